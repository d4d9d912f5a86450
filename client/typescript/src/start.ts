// Keeps a start from hanging on a broker that is stuck.

import { BrokerLost, Refused } from "./errors";
import type { Link } from "./link";
import type { CommandOptions } from "./options";

/** How long to wait for the broker where a timeout has passed. */
export const ANSWER_MILLISECONDS = 5000;
/** For the broker's own refusal to arrive after `startTimeout`. It says more than this one can. */
const SLACK_MILLISECONDS = 1000;

/** Returns what to call once the command has started or failed. */
export function limitStart(
  link: Link, { startTimeout, timeout }: CommandOptions, giveUp: (error: Error) => void,
): () => void {
  let timer: NodeJS.Timeout | undefined;
  let over = false;
  const late = () => giveUp(new Refused("START_TIMEOUT",
    "the command had not started in time, so it was cancelled. Check the broker and its log."));
  // `timeout` does not count an approval or a secret's command, so wait while the broker answers.
  const ask = async () => {
    const starts = link.starts;
    const silent = await link.call("List", {}, ANSWER_MILLISECONDS)
      .then(() => false, (error: unknown) => error instanceof BrokerLost);
    if (over) return;
    if (silent && link.starts === starts) late();
    else timer = setTimeout(() => void ask(), SLACK_MILLISECONDS);
  };
  if (startTimeout) {
    timer = setTimeout(() => timer = setTimeout(late, SLACK_MILLISECONDS), startTimeout);
  } else if (timeout) {
    timer = setTimeout(() => void ask(), timeout);
  }
  return () => {
    over = true;
    clearTimeout(timer);
  };
}
