// Sends the desk's forms, and shows beside a form what the desk has to say about it, so that nothing typed is lost.

let isBusy = false;

function element(tag, properties, ...children) {
  const made = Object.assign(document.createElement(tag), properties);
  made.append(...children);
  return made;
}

function reply(form, className, sentences, ...buttons) {
  const paragraphs = sentences.map((text) => element("p", {}, text.replaceAll("`", "")));
  const panel = element("div", { className: `reply ${className}`, role: "alert", tabIndex: -1 }, ...paragraphs, ...buttons);
  form.append(panel);
  panel.focus();
}

function button(className, label, onclick) {
  return element("button", { type: "button", className, onclick }, label);
}

async function post(form, fields) {
  const file = form.querySelector("[type=file]")?.files[0];
  if (file?.size > form.dataset.most) return { error: "This file is larger than the desk takes. Copy it into the inbox folder." };
  const address = form.getAttribute("action") + (file ? `?${new URLSearchParams({ name: file.name })}` : "");
  try {
    const response = await fetch(address, { method: "POST", body: file ?? fields });
    if (response.headers.get("content-type") === "application/json") return await response.json();
    return { error: `The desk could not do that: ${await response.text()}`, is_stale: true };
  } catch {
    return { error: "The desk does not answer. Once it is back, load the page again to see whether this was saved.", is_stale: true };
  }
}

async function send(form, fields, submitter) {
  if (isBusy) return;
  isBusy = true;
  form.querySelector(".reply")?.remove();
  submitter.ariaBusy = "true";
  const { next, question, error, is_stale } = await post(form, fields);
  if (next !== undefined) return location.assign(next || (location.pathname === "/name" ? "/" : location.href.split("#")[0]));
  [isBusy, submitter.ariaBusy] = [false, null];
  if (error) return reply(form, "warning", [error], ...(is_stale ? [button("plain", "Load the page again", () => location.reload())] : []));
  fields.set("confirmed", question.token);
  const cancel = () => (form.querySelector(".reply").remove(), submitter.focus());
  const confirm = button(question.is_warning ? "plain" : "primary", question.button, () => send(form, fields, submitter));
  reply(form, question.is_warning ? "warning" : "", question.sentences, confirm, button("plain", "Cancel", cancel));
}

const why = document.getElementById("why");
for (const form of document.querySelectorAll("form[method=post]")) {
  form.oninput = () => form.querySelector(".reply")?.remove();
  form.onsubmit = (event) => {
    event.preventDefault();
    const fields = new URLSearchParams(new FormData(form, event.submitter));
    if (why) fields.set("why", why.value);
    send(form, fields, event.submitter);
  };
}

// Enter in a note or on a tick must not choose the first answer.
for (const input of document.querySelectorAll("#why, #all, [type=checkbox][name=ticket]")) {
  input.onkeydown = (event) => event.key !== "Enter";
}
document.getElementById("all")?.addEventListener("change", ({ target }) => {
  for (const box of document.getElementsByName("ticket")) box.checked = target.checked;
});
addEventListener("pageshow", (event) => event.persisted && location.reload());

// What was done is said once, and the keyboard goes on from there.
const address = new URL(location);
address.searchParams.delete("said");
history.replaceState(null, "", address);
document.querySelector(".said")?.focus();
