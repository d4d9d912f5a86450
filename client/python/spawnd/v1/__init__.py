"""The protocol's messages, which are generated from proto/ when the wheel is built."""
