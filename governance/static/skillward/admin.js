// The server reads this cookie to show times in the browser's zone, starting with the next page.
document.cookie = `time_zone=${encodeURIComponent(Intl.DateTimeFormat().resolvedOptions().timeZone)}; path=/; max-age=31536000; samesite=lax`;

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
}
