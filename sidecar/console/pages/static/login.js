const form = document.forms[0];

function followLink() {
  const link = new URLSearchParams(location.hash.slice(1));
  if (!link.has("token")) return;
  history.replaceState(null, "", "login"); // keeps the token out of the address bar
  form.elements.token.value = link.get("token");
  form.elements.name.value = link.get("name") ?? "";
  form.submit();
}

addEventListener("hashchange", followLink);
followLink();
