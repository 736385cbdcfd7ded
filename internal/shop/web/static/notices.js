// A shared worker. A browser allows only six connections to a site, so all tabs, hidden ones too, share this one.

const tabs = new BroadcastChannel("notices");
let isListening;

function setListening(value) {
  isListening = value;
  tabs.postMessage({ isListening });
}

function reportGap() {
  tabs.postMessage({ isListening: true, notice: { channel: "shop", text: "Some notices may have been missed." } });
}

function listen() {
  const source = new EventSource("/notices");
  source.onopen = () => {
    if (isListening !== undefined) reportGap();
    setListening(true);
  };
  source.onerror = () => {
    setListening(false);
    if (source.readyState === EventSource.CLOSED) setTimeout(listen, 2000);
  };
  source.onmessage = (event) => tabs.postMessage({ isListening: true, notice: JSON.parse(event.data) });
  source.addEventListener("reachable", (event) => setListening(event.data === "true"));
  source.addEventListener("missed", reportGap);
}

onconnect = () => isListening === undefined || tabs.postMessage({ isListening });
listen();
