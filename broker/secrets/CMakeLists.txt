# Reads, caches and blanks secrets and keeps logins, with the rights of the right user.
spawnd_library(secrets USES spawnd_plan spawnd_daemon spawnd_lockdown)
