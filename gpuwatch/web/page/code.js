// Blocks of code with a button that copies them.

import { el } from "./dom.js";

const FEEDBACK_MS = 2000;

export function codeBlock(text, what) {
  const lines = text.split(/(?<=\n)/).map((line) => el(/^# /.test(line) ? "span.comment" : "span", line));
  return el(
    "div.code",
    el("pre", el("code", lines)),
    el("button.copy", { type: "button", "aria-label": `Copy ${what}` }, "Copy"),
  );
}

/** Returns what came of it, in words. */
export async function copy(button) {
  const code = button.closest(".code").querySelector("code");
  let isCopied = true;
  try {
    await navigator.clipboard.writeText(code.textContent);
  } catch {
    // Over plain HTTP there is no clipboard API. Should the old way fail too, the text is left selected.
    getSelection().selectAllChildren(code);
    isCopied = document.execCommand("copy");
    if (isCopied) getSelection().removeAllRanges();
  }
  button.textContent = isCopied ? "Copied" : "Selected";
  setTimeout(() => (button.textContent = "Copy"), FEEDBACK_MS);
  return isCopied ? "Copied." : "The browser would not copy it. It is selected, for you to copy.";
}
