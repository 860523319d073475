// Gradio ignores a file that is dropped on a filled slot, or appends it. This makes it replace the old one.
// Files that hold no model, such as textures, are still appended to the mesh slot.
(() => {
  const findFilledSlot = (event) => {
    const slot = event.target.closest?.(".slot");
    return slot?.querySelector(".file-preview") ? slot : null;
  };
  const isModel = (name) => MODEL_SUFFIXES.some((suffix) => name.toLowerCase().endsWith(suffix));
  const listFileNames = (slot) => [...slot.querySelectorAll("td.filename")].map((cell) => cell.ariaLabel);
  const waitUntil = async (predicate) => {
    while (!predicate()) await new Promise(requestAnimationFrame);
  };

  const replaceFiles = async (slot, files) => {
    const oldNames = listFileNames(slot);
    const newNames = files.map((file) => file.name);
    const isAddition = slot.id === "mesh" && !(oldNames.some(isModel) && newNames.some(isModel));
    const transfer = new DataTransfer();
    if (isAddition) {
      for (const link of slot.querySelectorAll("td.download a")) {
        if (newNames.includes(link.download)) continue;
        transfer.items.add(new File([await (await fetch(link.href)).blob()], link.download));
      }
    }
    for (const file of slot.id === "mesh" ? files : files.slice(0, 1)) transfer.items.add(file);
    slot.querySelector("button[aria-label=Clear]").click();
    await waitUntil(() => !slot.querySelector(".file-preview") && slot.querySelector("input[type=file]"));
    const input = slot.querySelector("input[type=file]");
    input.files = transfer.files;
    input.dispatchEvent(new Event("change", { bubbles: true }));
  };

  addEventListener("dragover", (event) => findFilledSlot(event) && event.preventDefault(), true);
  addEventListener(
    "drop",
    (event) => {
      const slot = findFilledSlot(event);
      if (!slot || !event.dataTransfer.files.length) return;
      event.preventDefault();
      event.stopPropagation();
      replaceFiles(slot, [...event.dataTransfer.files]);
    },
    true,
  );
})();
