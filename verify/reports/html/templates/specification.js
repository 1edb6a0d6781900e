// The page is complete without this script, which only filters and unfolds it.
{
  const [query, status, unfold] = ["query", "status", "unfold"].map((id) => document.getElementById(id));
  const cards = [...document.querySelectorAll("article")];
  const texts = new Map(cards.map((card) => [card, `${card.textContent} ${card.dataset.source}`.toLowerCase()]));

  function filter() {
    const words = query.value.toLowerCase().split(/\s+/).filter(Boolean);
    for (const card of cards) {
      const wanted = !status.value || card.dataset.status === status.value;
      card.hidden = !(wanted && words.every((word) => texts.get(card).includes(word)));
    }
    for (const link of document.querySelectorAll("nav a")) {
      const section = document.querySelector(link.hash);
      const count = section.querySelectorAll("article:not([hidden])").length;
      link.lastElementChild.textContent = count;
      link.hidden = section.hidden = !count;
    }
    const count = cards.filter((card) => !card.hidden).length;
    const filtered = words.length || status.value;
    document.getElementById("matches").textContent = filtered ? `${count} of ${cards.length} match.` : "";
  }

  function setOpen(within, open) {
    for (const details of within.querySelectorAll("details")) details.open = open;
  }

  // A link must reach its card even if the filter hides it.
  function reveal(hash) {
    const card = cards.find((card) => `#${card.id}` === hash);
    if (!card) return;
    if (card.hidden) {
      query.value = status.value = "";
      filter();
    }
    setOpen(card, true);
    card.scrollIntoView();
  }

  query.addEventListener("input", filter);
  status.addEventListener("change", filter);
  unfold.addEventListener("change", () => setOpen(document, unfold.checked));
  document.addEventListener("click", (event) => reveal(event.target.closest("a")?.hash));
  window.addEventListener("hashchange", () => reveal(location.hash));
  document.getElementById("filters").hidden = false;
  reveal(location.hash);
}
