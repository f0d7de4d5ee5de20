// The address's fragment holds the key and the open thread. Nothing is stored in the browser.

const RETRY_MS = 2000;
const REFUSALS = {
  not_allowed: "its policy does not allow you to wake it",
  wake_budget: "this thread has woken agents too often in the last hour",
};

const byId = (id) => document.getElementById(id);
const fragment = () => new URLSearchParams(location.hash.slice(1));
const openThread = () => Number(fragment().get("thread")) || null;
const linkTo = (thread) => "#" + new URLSearchParams({ key: fragment().get("key") ?? "", ...(thread && { thread }) });

// Strings become text nodes, so they are never read as markup.
function element(tag, properties, ...children) {
  const node = Object.assign(document.createElement(tag), properties);
  node.append(...children);
  return node;
}

// Redraws only the items that changed, which keeps the focus and selected text.
function draw(parent, items, build) {
  items.forEach((item, index) => {
    const source = JSON.stringify(item);
    const old = parent.children[index];
    if (old?.source === source) return;
    const node = Object.assign(build(item), { source });
    old ? old.replaceWith(node) : parent.append(node);
  });
  while (parent.children.length > items.length) parent.lastChild.remove();
}

async function call(path, options) {
  const headers = { authorization: `Bearer ${fragment().get("key")}`, "content-type": "application/json" };
  const answer = await fetch(path, { ...options, headers }).catch(() => {
    throw new Error("AgentHub is not running. Run `agenthub up` and open the link that it prints.");
  });
  if (!answer.ok) throw new Error(await answer.text());
  return answer.json();
}

function hintFor(notification, agents) {
  if (!notification) return null;
  const { state, error, wakes } = notification;
  if (state === "pending") return error && `Saved, but not sent yet: ${error}. Still trying.`;
  if (state === "rejected") return `The hub refused this comment: ${error}`;
  if (wakes.length === 0) {
    const mentions = agents.map(({ name }) => `@${name}`).join(" or ");
    return `This comment woke nobody. Mention ${mentions}, outside code and quotes.`;
  }
  const refused = wakes.filter(({ outcome }) => outcome === "refused");
  return refused.map(({ agent, reason }) => `${agent} was not woken: ${REFUSALS[reason] ?? reason}.`).join(" ");
}

function entryNode({ kind, author, at, text, html, hint }) {
  if (kind === "status") {
    return element("p", { className: "status" }, `${author} set the status to `, element("b", {}, text));
  }
  const when = new Date(at).toLocaleString([], { dateStyle: "medium", timeStyle: "short" });
  return element(
    "article",
    { className: kind },
    element("header", {}, element("b", {}, author), element("time", { dateTime: at }, when)),
    // The only markup that is not written here. The server has sanitised it.
    element("div", { className: "body", innerHTML: html }),
    hint ? element("p", { className: "hint" }, hint) : "",
  );
}

function threadNode({ href, title, busy, open }) {
  return element("a", { href, title, className: busy ? "busy" : "", ariaCurrent: open ? "page" : null }, title);
}

function progressNode([agent, activity]) {
  const who = element("b", { className: "busy" }, `${agent} is working`);
  return element("p", { className: "working" }, who, element("span", {}, activity ?? ""));
}

function agentNode({ name, description }) {
  const onclick = () => {
    const box = byId("text");
    const gap = /\S$/.test(box.value.slice(0, box.selectionStart)) ? " " : "";
    box.setRangeText(`${gap}@${name} `, box.selectionStart, box.selectionEnd, "end");
    box.focus();
  };
  return element("div", {}, element("button", { type: "button", className: "badge", onclick }, `@${name}`), description);
}

function render({ repository, agents, threads, entries }, scrollToEnd) {
  const scroller = byId("scroller");
  const atEnd = scroller.scrollHeight - scroller.scrollTop - scroller.clientHeight < 40;
  const thread = threads.find(({ number }) => number === openThread());

  document.title = `${repository} · AgentHub`;
  byId("repository").textContent = repository;
  byId("new-thread").href = linkTo(null);
  byId("title").textContent = thread?.title ?? "New thread";
  byId("status").textContent = thread?.status ?? "";
  byId("welcome").hidden = Boolean(thread);
  byId("text").placeholder = `@${agents[0].name} what does this repository do?`;
  const links = threads.map(({ number, title, progress }) => ({
    href: linkTo(number),
    title,
    busy: Object.keys(progress).length > 0,
    open: number === thread?.number,
  }));
  draw(byId("threads"), links, threadNode);
  draw(byId("agents"), agents, agentNode);
  draw(byId("entries"), entries.map((entry) => ({ ...entry, hint: hintFor(entry.notification, agents) })), entryNode);
  draw(byId("progress"), Object.entries(thread?.progress ?? {}), progressNode);
  if (scrollToEnd || atEnd) scroller.scrollTop = scroller.scrollHeight;
}

let watching = new AbortController();

// Long polling. A hidden tab stops, since a browser allows only a few connections to one host.
async function watch() {
  watching.abort();
  const { signal } = (watching = new AbortController());
  const query = new URLSearchParams(openThread() ? { thread: openThread() } : {});
  do {
    try {
      const view = await call(`/api/view?${query}`, { signal });
      byId("connection").textContent = "";
      render(view, !query.has("after"));
      query.set("after", view.version);
    } catch (error) {
      if (signal.aborted) return;
      byId("connection").textContent = error.message;
      query.delete("after");
      await new Promise((resolve) => setTimeout(resolve, RETRY_MS));
    }
  } while (!signal.aborted && !document.hidden);
}

byId("composer").addEventListener("submit", async (event) => {
  event.preventDefault();
  const box = byId("text");
  box.readOnly = byId("send").disabled = true;
  try {
    const body = JSON.stringify({ thread: openThread(), text: box.value });
    const { thread } = await call("/api/comments", { method: "POST", body });
    box.value = byId("refusal").textContent = "";
    location.hash = linkTo(thread);
    byId("scroller").scrollTop = byId("scroller").scrollHeight;
  } catch (error) {
    byId("refusal").textContent = error.message;
  }
  box.readOnly = byId("send").disabled = false;
  box.focus();
});

byId("text").addEventListener("keydown", (event) => {
  if (event.key === "Enter" && (event.ctrlKey || event.metaKey)) byId("send").click();
});
byId("new-thread").addEventListener("click", () => byId("text").focus());
addEventListener("hashchange", watch);
document.addEventListener("visibilitychange", watch);
watch();
