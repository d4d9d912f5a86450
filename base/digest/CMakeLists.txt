# Hashes and fingerprints.
spawnd_library(digest USES spawnd_base deps::nettle)
