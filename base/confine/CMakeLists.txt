# How a helper gives up everything before it parses. The broker does not link this.
spawnd_library(confine USES spawnd_lockdown)
