// Replacing a part that has not changed would drop the focus or a click inside it.
document.addEventListener("htmx:oobBeforeSwap", ({ detail }) => {
  const text = (part) => part.textContent.replace(/\s+/g, " ").trim();
  detail.shouldSwap = text(detail.target) !== text(detail.fragment);
});

// Ticks the skills of an import that match, and no others.
function tick(form, selector) {
  form.querySelectorAll("[name=chosen]").forEach((box) => (box.checked = box.matches(selector)));
}
