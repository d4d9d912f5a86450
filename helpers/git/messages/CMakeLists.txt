# What the broker and spawnd-git say to each other, and what spawnd-git keeps.
spawnd_messages(git_proto)
