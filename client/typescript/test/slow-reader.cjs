// Reads 1 GiB more slowly than the worker writes it. Prints its peak memory at each quarter.

const { setTimeout } = require("node:timers/promises");
const { spawn } = require("spawnd");

const peak = () => process.resourceUsage().maxRSS * 1024;

async function main() {
  const child = spawn("head", ["-c", "1G", "/dev/zero"], { profile: "plain" });
  let bytes = 0;
  let mostUnread = 0;
  const peaks = [];
  for await (const piece of child.stdout) {
    peaks[bytes >> 28] ??= peak();
    // Unchecked, the worker would get far ahead in the first pause alone.
    await setTimeout(bytes === 0 ? 1000 : piece.length >> 18);
    bytes += piece.length;
    mostUnread = Math.max(mostUnread, child.stdout.readableLength);
  }
  console.log(JSON.stringify({ bytes, mostUnread, peaks: [...peaks, peak()] }));
}

main();
