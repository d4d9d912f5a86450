# What the proxy reads and writes inside requests and replies: git, GraphQL, tokens and signatures.
spawnd_library(proxy_formats USES spawnd_proxy_text spawnd_digest deps::re2 OpenSSL::Crypto)
