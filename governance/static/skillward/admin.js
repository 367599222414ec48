// The server reads this cookie to show times in the browser's zone, starting with the next page.
// Its path is Skillward's root, which is two folders above this script.
document.cookie = `time_zone=${encodeURIComponent(Intl.DateTimeFormat().resolvedOptions().timeZone)}; path=${new URL("../..", document.currentScript.src).pathname}; max-age=31536000; samesite=lax`;

// Pages outside the admin follow the theme that was chosen in the admin.
if (!document.documentElement.hasAttribute("x-data")) {
  const theme = JSON.parse(localStorage.getItem("adminTheme") ?? '"auto"');
  const isDark = theme === "auto" ? matchMedia("(prefers-color-scheme: dark)").matches : theme === "dark";
  document.documentElement.classList.toggle("dark", isDark);
}

// Skip an htmx swap if the text has not changed, because a swap loses the focus and any click in progress.
document.addEventListener("htmx:oobBeforeSwap", ({ detail }) => {
  const text = (part) => part.textContent.replace(/\s+/g, " ").trim();
  detail.shouldSwap = text(detail.target) !== text(detail.fragment);
});

// Ticks the checkboxes on an import's page that match the selector, and clears the others.
function tick(form, selector) {
  form.querySelectorAll("[name=chosen]").forEach((box) => (box.checked = box.matches(selector)));
  countTicks();
}

function countTicks() {
  const count = document.getElementById("ticked-count");
  if (count) count.textContent = document.querySelectorAll("[name=chosen]:checked").length;
}

document.addEventListener("change", countTicks);
// Going back to a page restores its ticks, and sends no change event.
window.addEventListener("pageshow", () => setTimeout(countTicks));

// When the session has ended, a background request is answered by the sign-in page or by a failed CSRF check.
document.addEventListener("htmx:beforeSwap", ({ detail }) => {
  const { responseURL, status } = detail.xhr;
  const isSignedOut = new URL(responseURL).pathname.endsWith("/login/") || status === 403;
  detail.shouldSwap &&= !isSignedOut;
  showNotice("signed-out", isSignedOut);
  showNotice("offline", status >= 500);
});
document.addEventListener("htmx:sendError", () => showNotice("offline", true));

function showNotice(id, isShown) {
  document.getElementById(id).hidden = !isShown;
}

// Narrows a filter's menu to the choices that contain what is typed above them.
function narrowMenu(input) {
  const typed = input.value.trim().toLowerCase();
  input.closest("details").querySelectorAll("a").forEach((choice) => (choice.hidden = !choice.textContent.toLowerCase().includes(typed)));
}

// The browser asks before it leaves the editor with entries that are not saved.
document.addEventListener("input", ({ target }) => target.closest(".sw-editor")?.setAttribute("data-unsaved", ""));
document.addEventListener("submit", ({ target }) => (target.matches(".sw-editor") ? allowLeaving() : target.removeAttribute("data-unsaved")));
document.addEventListener("click", ({ target }) => target.closest("[data-discards]") && allowLeaving());
window.addEventListener("beforeunload", (event) => document.querySelector("[data-unsaved]") && event.preventDefault());

function allowLeaving() {
  document.querySelectorAll("[data-unsaved]").forEach((form) => form.removeAttribute("data-unsaved"));
}

// Unfold hides the page until Alpine has started, so the browser's own autofocus finds nothing to focus.
document.addEventListener("alpine:initialized", () =>
  requestAnimationFrame(() => {
    const first = document.querySelector("#main [autofocus]");
    first?.focus({ preventScroll: true });
    first?.scrollIntoView({ block: first.id === "checked" ? "start" : "center" });
  }),
);
