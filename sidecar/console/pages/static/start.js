// Not deferred, so that the page never flashes in the other theme.
document.documentElement.dataset.theme = localStorage.getItem("graygate-theme") ?? "";

// Signing in hands over the CSRF token. Unlike a cookie, storage is closed to the host's other ports.
if (location.hash.startsWith("#csrf=")) {
  localStorage.setItem("graygate-csrf", location.hash.slice("#csrf=".length));
  history.replaceState(null, "", location.pathname + location.search);
}
