// Pages work without this, apart from the comment page. It keeps them current, and keeps what was typed when a form is refused.
"use strict";

const REFRESH_MS = 2000;
const SHOWN_ACTIVITIES = 6;

const parse = (html) => new DOMParser().parseFromString(html, "text/html");

function showLocalTimes(root) {
  const format = new Intl.DateTimeFormat(document.documentElement.lang === "en" ? navigator.language : document.documentElement.lang, {
    dateStyle: "medium",
    timeStyle: "medium",
  });
  for (const time of root.querySelectorAll("time")) time.textContent = format.format(new Date(time.dateTime));
}

/** Posts fields, and gives the answer unless it is a refusal. That is then shown in `form`. */
async function post(form, url, fields) {
  const answer = await fetch(url, { method: "POST", body: new URLSearchParams(fields) }).catch(() => null);
  document.getElementById("problem")?.remove();
  for (const field of form.querySelectorAll("[aria-invalid]")) field.removeAttribute("aria-invalid");
  if (answer?.ok) return answer;

  let problem = answer && parse(await answer.text()).getElementById("problem");
  problem ??= Object.assign(document.createElement("div"), {
    id: "problem",
    className: "note bad",
    role: "alert",
    textContent: document.body.dataset.unreachable,
  });
  if (form.matches(".action")) document.querySelector(".heading").after(problem);
  else form.append(problem);
  problem.scrollIntoView({ block: "nearest" });
  const field = form.elements.namedItem(problem.dataset.field?.split(".").pop() ?? "");
  field?.setAttribute?.("aria-invalid", "true");
  field?.focus?.();
  return null;
}

document.addEventListener("submit", async (event) => {
  const form = event.target;
  if (form.method !== "post" || "native" in form.dataset) return;
  event.preventDefault();
  if (form.ariaBusy || (form.dataset.confirm && !confirm(form.dataset.confirm))) return;
  const place = document.getElementById(form.dataset.result);
  form.ariaBusy = "true";
  const url = event.submitter?.getAttribute("formaction") ?? form.action;
  const answer = await post(form, url, new FormData(form, event.submitter));
  if (answer?.redirected) return location.assign(answer.url);
  form.ariaBusy = null;
  if (!answer) return place?.replaceChildren();

  // An answer with no redirect may hold a secret, so it gets no URL from which it could be loaded again.
  const page = parse(await answer.text());
  const shown = place ? page.getElementById("result") : page.querySelector("main");
  showLocalTimes(shown);
  for (const secret of form.querySelectorAll("[type=password], [name=token]")) secret.value = "";
  if (place) place.replaceChildren(shown);
  else document.querySelector("main").replaceWith(shown);
  shown.tabIndex = -1;
  shown.focus();
});

document.addEventListener("click", async (event) => {
  const button = event.target.closest("[data-copied]");
  if (!button) return;
  const code = button.previousElementSibling;
  getSelection().selectAllChildren(code);
  // Without HTTPS there is no clipboard, and the selection has to do.
  if (!navigator.clipboard) return;
  await navigator.clipboard.writeText(code.textContent);
  button.dataset.label ??= button.textContent;
  button.textContent = button.dataset.copied;
  setTimeout(() => (button.textContent = button.dataset.label), 1500);
});

/** Reads the page again and again, and swaps the parts marked `data-live` that have changed. */
async function keepCurrent() {
  const served = new Map([...document.querySelectorAll("[data-live]")].map((part) => [part.id, part.outerHTML]));
  while (served.size) {
    await new Promise((resolve) => setTimeout(resolve, REFRESH_MS));
    if (document.hidden) continue;
    const answer = await fetch(location.href).catch(() => null);
    if (!answer?.ok || answer.redirected) continue;
    for (const fresh of parse(await answer.text().catch(() => "")).querySelectorAll("[data-live]")) {
      const part = document.getElementById(fresh.id);
      if (!part || served.get(fresh.id) === fresh.outerHTML) continue;
      if (!getSelection().isCollapsed && part.contains(getSelection().anchorNode)) continue;
      const stops = (root) => [...root.querySelectorAll("a, button, [tabindex]")];
      const focused = stops(part).includes(document.activeElement) && document.activeElement;
      served.set(fresh.id, fresh.outerHTML);
      showLocalTimes(fresh);
      part.replaceWith(fresh);
      // Never by position: the next key press could then act on another row.
      const whither = (it) => `${it.tagName} ${it.href ?? it.form?.action ?? it.ariaLabel}`;
      if (focused) stops(fresh).find((it) => whither(it) === whither(focused))?.focus({ preventScroll: true });
    }
  }
}

/** Lists a run's latest activities as they happen, and calls `ended` once it is over. */
function watch(path, list, ended = () => {}) {
  const events = new EventSource(path);
  const stop = () => {
    events.close();
    ended();
  };
  events.onerror = () => events.readyState === EventSource.CLOSED && stop();
  events.onmessage = ({ data }) => {
    const event = JSON.parse(data);
    if (event.type === "RUN_FINISHED" || event.type === "RUN_ERROR") return stop();
    const text = {
      REASONING_MESSAGE_CONTENT: () => event.delta,
      TOOL_CALL_ARGS: () => JSON.parse(event.delta).text,
      ACTIVITY_SNAPSHOT: () => event.content.text,
    }[event.type]?.();
    if (!text) return;
    list.append(Object.assign(document.createElement("li"), { textContent: text }));
    if (list.children.length > SHOWN_ACTIVITIES) list.firstElementChild.remove();
  };
  return stop;
}

keepCurrent();
showLocalTimes(document);
for (const list of document.querySelectorAll("[data-watch]")) watch(list.dataset.watch, list);
const here = new URL(location.href);
if (here.searchParams.has("done")) {
  here.searchParams.delete("done");
  history.replaceState(null, "", here);
}
// Threads of the comment page must not outlast a session.
if (here.pathname === "/console/sign-in") sessionStorage.clear();
