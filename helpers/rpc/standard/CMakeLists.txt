# The messages of gRPC's health and reflection services.
spawnd_messages(standard_proto)
