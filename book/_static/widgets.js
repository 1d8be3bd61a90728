// The widget manager typesets its labels through MathJax 2's queue, which MathJax 3 lacks.
document.addEventListener("DOMContentLoaded", () => {
  if (window.MathJax) window.MathJax.Hub = { Queue() {} };
});

// A selection slider's value is an index. Give screen readers its name and the label that it displays.
document.addEventListener("DOMContentLoaded", () => {
  const labelSliders = () => {
    for (const handle of document.querySelectorAll(".widget-slider [role=slider]")) {
      const slider = handle.closest(".widget-slider");
      const selectors = { "aria-label": ".widget-label", "aria-valuetext": ".widget-readout" };
      for (const [attribute, selector] of Object.entries(selectors)) {
        const text = slider.querySelector(selector).textContent;
        if (handle.getAttribute(attribute) !== text) handle.setAttribute(attribute, text);
      }
    }
  };
  const options = { childList: true, subtree: true, attributeFilter: ["aria-valuetext"] };
  for (const output of document.querySelectorAll('.cell_output:has(script[type*="widget-view"])')) {
    new MutationObserver(labelSliders).observe(output, options);
  }
});
