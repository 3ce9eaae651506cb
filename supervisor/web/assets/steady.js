// Keeps a press from landing on something that has only just appeared or moved.

const CALM_MS = 600;

let timer;
let isSteady = false;
let isPressed = false;
let isSpoiled = false;

function mark(steady) {
  isSteady = steady;
  for (const button of document.querySelectorAll("button.guarded")) button.ariaDisabled = String(!steady);
}

/** Call it when what a guarded button acts on, or where it stands, may have changed. */
export function unsettle() {
  isSpoiled ||= isPressed;
  mark(false);
  clearTimeout(timer);
  timer = setTimeout(() => mark(true), CALM_MS);
}

/** Makes `button` take only a press that began after the page had been still for a moment. */
export function guard(button) {
  button.classList.add("guarded");
  button.addEventListener(
    "click",
    (event) => (!isSteady || isSpoiled) && event.stopImmediatePropagation(),
    true,
  );
  unsettle();
  button.ariaDisabled = "true";
  return button;
}

function press(event) {
  isPressed = true;
  // An early press starts the wait again, so a held key or a run of clicks answers once.
  if (event.target.closest?.("button.guarded") && (!isSteady || event.repeat)) unsettle();
  else isSpoiled = !isSteady;
}

function release() {
  isPressed = false;
  // The click comes after the release.
  setTimeout(() => (isSpoiled &&= isPressed));
}

addEventListener("pointerdown", press, true);
addEventListener("keydown", (event) => [" ", "Enter"].includes(event.key) && press(event), true);
for (const type of ["pointerup", "pointercancel", "keyup"]) addEventListener(type, release, true);
// Another window can leave from under the pointer between the halves of a double click.
for (const type of ["focus", "resize", "visibilitychange"]) addEventListener(type, unsettle);
