// call asks the server, at an address relative to the page, so that any path prefix works.
export async function call(name, body) {
  const url = new URL(name, location.href);
  url.username = url.password = ''; // fetch refuses these; the browser sends the login by itself
  const response = await fetch(url, {
    signal: AbortSignal.timeout(body ? 40_000 : 15_000),
    ...body && {method: 'POST', headers: {'Content-Type': 'application/json'}, body: JSON.stringify(body)},
  }).catch(() => {
    throw new Error("The dashboard's server does not answer. Check that it is running.");
  });
  if (!response.ok) {
    const text = (await response.text()).trim().slice(0, 500) || `the server answered ${response.status}`;
    throw new Error(text[0].toUpperCase() + text.slice(1) + (text.endsWith('.') ? '' : '.'));
  }
  return response.json();
}
