# Whether a request is within a secret's rules. For the proxy and for review; never in the broker.
spawnd_library(requests USES spawnd_base)
