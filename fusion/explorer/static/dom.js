// Small helpers for the page. Text is only ever added as text nodes, so no id or class name can become markup.

export const $ = (id) => document.getElementById(id);

export function element(tag, properties = {}, ...children) {
  const made = Object.assign(document.createElement(tag), properties);
  made.append(...children);
  return made;
}

export const whole = (number) => Math.round(number).toLocaleString("en");

export const counted = (number, one, many = `${one}s`) => `${whole(number)} ${number === 1 ? one : many}`;

// Returns a function that runs `work`, never twice at once. Calls made meanwhile are met by one more run.
export function oneAtATime(work) {
  let running = false;
  let wanted = false;
  return async () => {
    wanted = true;
    if (running) return;
    running = true;
    try {
      while (wanted) {
        wanted = false;
        await work();
      }
    } finally {
      running = false;
    }
  };
}

let retry = null;

// Shows what went wrong, with a button for `again` if there is something to try again.
export function showProblem(message, again = null) {
  $("problem-text").textContent = message;
  $("problem").hidden = false;
  $("retry").hidden = !again;
  $("dismiss").hidden = Boolean(again);
  retry = again;
}

// Hides the problem, if it is one that `mended` was to be tried again for.
export function hideProblem(mended = null) {
  if (mended !== retry) return;
  $("problem").hidden = true;
  retry = null;
}

export function tryAgain() {
  const again = retry;
  if (!again) return;
  hideProblem(again);
  again();
}

$("retry").onclick = tryAgain;
$("dismiss").onclick = () => hideProblem();
