"""usage: swap.py NAME TARGET. For ever swaps the directory NAME with a link to TARGET."""

import ctypes
import os
import sys

AT_FDCWD = -100
RENAME_EXCHANGE = 2

name, target = map(os.fsencode, sys.argv[1:])
spare = name + b".spare"
os.symlink(target, spare)
renameat2 = ctypes.CDLL(None).renameat2
for _ in range(2):
    assert renameat2(AT_FDCWD, name, AT_FDCWD, spare, RENAME_EXCHANGE) == 0
print("ready", flush=True)
while True:
    renameat2(AT_FDCWD, name, AT_FDCWD, spare, RENAME_EXCHANGE)
