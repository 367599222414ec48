// The server shows times in this zone, from the next page on.
document.cookie = `time_zone=${encodeURIComponent(Intl.DateTimeFormat().resolvedOptions().timeZone)}; path=/; max-age=31536000; samesite=lax`;

// Pages outside the admin follow the theme that was chosen in it.
if (!document.documentElement.hasAttribute("x-data")) {
  const theme = JSON.parse(localStorage.getItem("adminTheme") ?? '"auto"');
  const isDark = theme === "auto" ? matchMedia("(prefers-color-scheme: dark)").matches : theme === "dark";
  document.documentElement.classList.toggle("dark", isDark);
}

// Replacing a part that has not changed would drop the focus or a click inside it.
document.addEventListener("htmx:oobBeforeSwap", ({ detail }) => {
  const text = (part) => part.textContent.replace(/\s+/g, " ").trim();
  detail.shouldSwap = text(detail.target) !== text(detail.fragment);
});

// Ticks the skills of an import that match, and no others.
function tick(form, selector) {
  form.querySelectorAll("[name=chosen]").forEach((box) => (box.checked = box.matches(selector)));
}
