// The comment page. The hub keeps no comments, so the thread lives in this tab's session storage.
"use strict";

function openThread(root) {
  const BUSY_POLL_MS = 500;
  const QUIET_POLL_MS = 3000;
  const KEPT_COMMENTS = 100;
  const form = root.querySelector("form");
  const list = root.querySelector(".comments");
  const activity = root.querySelector(".activity");
  const randomId = () => crypto.getRandomValues(new BigUint64Array(1))[0].toString(36);
  const watching = new Map();
  let thread = JSON.parse(sessionStorage.getItem(root.dataset.scope)) ?? { tab: randomId(), comments: [] };
  let draftId = randomId();
  let pollNow = () => {};

  function show(comment) {
    const item = root.querySelector("template").content.firstElementChild.cloneNode(true);
    item.className = comment.is_notice ? "notice" : comment.agent ? "reply" : "own";
    item.querySelector("strong").textContent = comment.agent ? `@${comment.agent}` : root.dataset.you;
    for (const name of ["run", "why"]) {
      if (comment[name]) item.querySelector(`.${name}`).href = comment[name];
      else item.querySelector(`.${name}`).remove();
    }
    // The server has sanitised it.
    item.querySelector(".markdown").innerHTML = comment.html;
    list.append(item);
  }

  function add(comment) {
    if (!comment || thread.comments.some((known) => known.id === comment.id)) return;
    show(comment);
    thread.comments = [...thread.comments, comment].slice(-KEPT_COMMENTS);
    // Older comments give way if the storage is full.
    for (let kept = thread.comments; kept.length; kept = kept.slice(1)) {
      try {
        return sessionStorage.setItem(root.dataset.scope, JSON.stringify({ ...thread, comments: kept }));
      } catch {}
    }
  }

  function follow(path) {
    if (watching.has(path)) return;
    activity.dataset.working = root.dataset.working;
    const ended = () => {
      watching.delete(path);
      pollNow();
      if (watching.size) return;
      delete activity.dataset.working;
      activity.replaceChildren();
    };
    watching.set(path, watch(path, activity, ended));
  }

  async function poll() {
    let receipt;
    for (;;) {
      const asked = thread;
      if (asked.comments.length) {
        const body = new URLSearchParams({ tab: asked.tab, ...receipt });
        const found = await fetch(`${form.action}/poll`, { method: "POST", body }).then((it) => it.json()).catch(() => undefined);
        if (found !== undefined) receipt = found?.receipt;
        if (found && asked === thread) add(found.comment);
        if (found) continue;
      }
      await new Promise((resolve) => {
        pollNow = resolve;
        setTimeout(resolve, watching.size ? BUSY_POLL_MS : QUIET_POLL_MS);
      });
    }
  }

  form.addEventListener("submit", async (event) => {
    event.preventDefault();
    if (form.ariaBusy) return;
    form.ariaBusy = "true";
    const answer = await post(form, form.action, { tab: thread.tab, id: draftId, text: form.elements.text.value });
    form.ariaBusy = null;
    if (answer?.redirected) return location.assign(answer.url);
    if (!answer) return;
    const sent = await answer.json();
    add(sent.comment);
    sent.comment.watch.forEach(follow);
    form.elements.text.value = sent.mentions;
    draftId = randomId();
    pollNow();
  });
  // Only the very same words count as a repeat of a comment whose answer was lost.
  form.addEventListener("input", () => (draftId = randomId()));
  form.addEventListener("keydown", (event) => event.key === "Enter" && (event.ctrlKey || event.metaKey) && form.requestSubmit());
  form.addEventListener("reset", () => {
    thread = { tab: randomId(), comments: [] };
    sessionStorage.removeItem(root.dataset.scope);
    watching.forEach((stop) => stop());
    list.replaceChildren();
  });

  // On the checklist, the agents get their names after this page has loaded.
  document.querySelector("[data-result=pairing] [name=agents]")?.addEventListener("change", ({ target }) => {
    const first = target.value.match(/[^\s,，、@]+/)?.[0];
    if (first) form.elements.text.value = form.elements.text.value.replace(/^@\S+/, () => `@${first}`);
  });

  root.hidden = false;
  thread.comments.forEach(show);
  // The stream of a run that has ended says so at once.
  thread.comments.findLast((comment) => comment.watch)?.watch.forEach(follow);
  poll();
}

document.querySelectorAll("#thread").forEach(openThread);
