# A loaded policy with its remembered plans, the watcher that ends them, and prepared sandboxes.
spawnd_library(cache USES spawnd_sandboxes)
