// Shows the copy buttons, which do nothing without a script.
for (const button of document.querySelectorAll("[data-copy]")) {
  button.hidden = !navigator.clipboard;
  // The text is that of the last choice, until the page has been loaded anew.
  const form = button.closest("section").querySelector("form");
  form?.addEventListener("change", () => {
    button.disabled = true;
    form.requestSubmit();
  });
  button.addEventListener("click", async () => {
    await navigator.clipboard.writeText(document.getElementById(button.dataset.copy).textContent);
    button.textContent = "Copied";
  });
}
