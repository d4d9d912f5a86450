"""Part of the stand-in for Hermes Agent. See tools/environments/base.py."""
