// Rank the chapters above the manual at an equal match, and the generated reference pages below both.
document.addEventListener("DOMContentLoaded", () => {
  if (!window.Scorer) return;
  window.Scorer.score = ([page, , , , score]) => {
    if (/^book\/manual\/(api|parameters)$/.test(page)) return score / 2;
    return page.startsWith("notebooks/") ? score + 1 : score;
  };
});
