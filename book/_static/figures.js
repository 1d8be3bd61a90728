// Stack a figure's panels on a narrow screen, and enlarge a figure when it is selected.
(() => {
  // data-panels lists, for each panel, the boxes [left, top, width, height] of the image to join from left to right.
  const drawPanel = (image, boxes) => {
    const canvas = document.createElement("canvas");
    canvas.width = boxes.reduce((sum, box) => sum + box[2], 0);
    canvas.height = boxes[0][3];
    let offset = 0;
    for (const [left, top, width, height] of boxes) {
      canvas.getContext("2d").drawImage(image, left, top, width, height, offset, 0, width, height);
      offset += width;
    }
    return canvas;
  };

  const enlargeImage = (image) => {
    const dialog = document.createElement("dialog");
    dialog.className = "derm-enlarged";
    dialog.setAttribute("aria-label", image.alt);
    const button = Object.assign(document.createElement("button"), { textContent: "Close" });
    const copy = Object.assign(new Image(), { src: image.src, alt: image.alt });
    copy.style.width = `${Math.max(image.naturalWidth, Math.min(1.5 * image.clientWidth, 0.9 * innerWidth), 640)}px`;
    dialog.append(button, copy);
    dialog.addEventListener("click", () => dialog.close());
    dialog.addEventListener("close", () => dialog.remove());
    document.body.append(dialog);
    dialog.showModal();
  };

  const addEnlargeAction = (element, image) => {
    element.classList.add("derm-enlargeable");
    element.tabIndex = 0;
    element.title = "Enlarge";
    element.addEventListener("click", () => enlargeImage(image));
    element.addEventListener("keydown", (event) => {
      if (event.key !== "Enter" && event.key !== " ") return;
      event.preventDefault();
      enlargeImage(image);
    });
  };

  const addPanels = (image) => {
    const panels = JSON.parse(image.dataset.panels ?? "[]");
    if (!panels.length) return;
    const stack = Object.assign(document.createElement("div"), { className: "derm-panels", role: "img" });
    stack.setAttribute("aria-label", image.alt);
    stack.append(...panels.map((boxes) => drawPanel(image, boxes)));
    addEnlargeAction(stack, image);
    image.after(stack);
  };

  const prepareImages = () => {
    for (const image of document.querySelectorAll("article img:not(.derm-enlargeable, a img)")) {
      addEnlargeAction(image, image);
      if (image.complete) addPanels(image);
      else image.addEventListener("load", () => addPanels(image));
    }
  };

  document.addEventListener("DOMContentLoaded", () => {
    prepareImages();
    for (const output of document.querySelectorAll('.cell_output:has(script[type*="widget-view"])')) {
      new MutationObserver(prepareImages).observe(output, { childList: true, subtree: true });
    }
  });
})();
