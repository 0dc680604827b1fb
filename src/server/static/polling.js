// Looking again for what the server does in the background.

const INTERVAL_MS = 3000;

/** Calls `look` every few seconds while the tab is in view, until the signal fires. */
export async function poll(look, signal) {
  for (;;) {
    await new Promise((resolve) => setTimeout(resolve, INTERVAL_MS));
    if (signal.aborted) return;
    // Nobody asked for this look, so a failure is not shown. The next one may succeed.
    if (!document.hidden) await look().catch(() => {});
  }
}
