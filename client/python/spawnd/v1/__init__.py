"""The protocol's messages, which are generated from proto/ when the package is built."""
