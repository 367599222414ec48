// Replacing a part that has not changed would drop the focus or a click inside it.
document.addEventListener("htmx:oobBeforeSwap", ({ detail }) => {
  const text = (part) => part.textContent.replace(/\s+/g, " ").trim();
  detail.shouldSwap = text(detail.target) !== text(detail.fragment);
});
