name: spawnd
version: 0.1.0
description: Runs each Hermes profile's commands under the spawnd profile of its name
kind: backend
