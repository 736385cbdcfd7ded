// Package browser lets a test drive headless Chromium, by the DevTools protocol over a pipe.
// An uncaught exception, or a breach of the page's Content-Security-Policy, fails the test.
package browser

import (
	"encoding/json"
	"fmt"
	"os"
	"path/filepath"
	"strings"
	"testing"
	"time"
)

const (
	timeout = time.Minute
	// inboxSize is above the number of events that a page emits between two of its test's commands.
	inboxSize = 4096
)

// A Page is a browser's tab. It is for one goroutine, and its methods end the test if they fail. Dialogs are accepted.
type Page struct {
	t       testing.TB
	process *process
	session string
	inbox   chan message
	closed  chan struct{}
}

// Start returns the only tab of a new Chromium, which runs until the test ends.
func Start(t testing.TB) *Page {
	t.Helper()
	process := startProcess(t)
	t.Cleanup(process.stop)
	p := newPage(t, process)
	p.openTab(params{"url": "about:blank"})
	return p
}

// StartShared returns a tab with its own window and cookies, in a Chromium that parallel tests share.
func StartShared(t testing.TB) *Page {
	t.Helper()
	p := newPage(t, acquireSharedProcess(t))
	var created struct{ BrowserContextID string }
	p.call("Target.createBrowserContext", nil, &created)
	t.Cleanup(func() {
		p.session = ""
		p.call("Target.disposeBrowserContext", params{"browserContextId": created.BrowserContextID}, nil)
	})
	p.openTab(params{"url": "about:blank", "browserContextId": created.BrowserContextID})
	return p
}

func newPage(t testing.TB, process *process) *Page {
	p := &Page{t: t, process: process, inbox: make(chan message, inboxSize), closed: make(chan struct{})}
	t.Cleanup(func() { close(p.closed) })
	return p
}

func (p *Page) openTab(target params) {
	p.t.Helper()
	var tab struct{ TargetID, SessionID string }
	p.call("Target.createTarget", target, &tab)
	p.call("Target.attachToTarget", params{"targetId": tab.TargetID, "flatten": true}, &tab)
	p.session = tab.SessionID
	for _, domain := range []string{"Page", "Runtime", "Log"} {
		p.call(domain+".enable", nil, nil)
	}
	p.Screen(1280, 800, false)
}

func check(t testing.TB, err error) {
	t.Helper()
	if err != nil {
		t.Fatalf("chromium: %v", err)
	}
}

type params = map[string]any

func (p *Page) send(method string, args params) (id int) {
	p.t.Helper()
	id, err := p.process.send(p, p.session, method, args)
	check(p.t, err)
	return id
}

// try sends a command, and deals with events until its reply comes.
func (p *Page) try(method string, args params, result any) error {
	p.t.Helper()
	id := p.send(method, args)
	deadline := time.After(timeout)
	for {
		var m message
		select {
		case m = <-p.inbox:
		case <-p.process.exited:
			p.t.Fatalf("chromium exited, or sent invalid JSON, during %s", method)
		case <-deadline:
			p.t.Fatalf("chromium did not answer %s within %v", method, timeout)
		}
		switch {
		case m.Method == "Runtime.exceptionThrown", m.Method == "Log.entryAdded" && strings.Contains(string(m.Params), "Content Security Policy"):
			p.t.Errorf("in the page: %s", m.Params)
		case m.Method == "Page.javascriptDialogOpening":
			p.send("Page.handleJavaScriptDialog", params{"accept": true})
		case m.ID != id:
		case m.Error != nil:
			return fmt.Errorf("%s: %s", method, m.Error)
		case result == nil:
			return nil
		default:
			return json.Unmarshal(m.Result, result)
		}
	}
}

func (p *Page) call(method string, args params, result any) {
	p.t.Helper()
	check(p.t, p.try(method, args, result))
}

// Screen sets the window's size, and whether the user prefers dark colours. A width under 600 is a phone's.
func (p *Page) Screen(width, height int, dark bool) {
	p.t.Helper()
	scheme := "light"
	if dark {
		scheme = "dark"
	}
	p.call("Emulation.setDeviceMetricsOverride", params{"width": width, "height": height, "deviceScaleFactor": 1, "mobile": width < 600}, nil)
	p.call("Emulation.setEmulatedMedia", params{"features": []params{{"name": "prefers-color-scheme", "value": scheme}}}, nil)
}

// Go opens a URL, and waits until it has loaded.
func (p *Page) Go(url string) {
	p.t.Helper()
	p.call("Page.navigate", params{"url": url}, nil)
	p.Wait(`document.readyState === "complete"`)
}

func (p *Page) eval(script string) (string, error) {
	p.t.Helper()
	var reply struct {
		Result           struct{ Value any }
		ExceptionDetails json.RawMessage
	}
	err := p.try("Runtime.evaluate", params{"expression": script, "awaitPromise": true, "returnByValue": true}, &reply)
	if err == nil && reply.ExceptionDetails != nil {
		err = fmt.Errorf("%s: %s", script, reply.ExceptionDetails)
	}
	return fmt.Sprint(reply.Result.Value), err
}

// Eval returns the value of a JavaScript expression, as text. It awaits a promise.
func (p *Page) Eval(script string) string {
	p.t.Helper()
	value, err := p.eval(script)
	check(p.t, err)
	return value
}

// Wait waits until a JavaScript expression is true, through errors and changes of page.
func (p *Page) Wait(condition string) {
	p.t.Helper()
	for began := time.Now(); ; time.Sleep(40 * time.Millisecond) {
		value, err := p.eval("!!(" + condition + ")")
		if err == nil && value == "true" {
			return
		}
		if time.Since(began) > timeout {
			p.t.Fatalf("never true: %s (%v). The page says:\n%s", condition, err, p.Eval("document.body.innerText"))
		}
	}
}

func quote(s string) string {
	text, _ := json.Marshal(s) // a string cannot fail
	return string(text)
}

func element(selector string) string { return "document.querySelector(" + quote(selector) + ")" }

// WaitText waits until the first element that a selector finds is visible, and shows some text.
func (p *Page) WaitText(selector, text string) {
	p.t.Helper()
	p.Wait(fmt.Sprintf("%s.checkVisibility() && %[1]s.innerText.includes(%s)", element(selector), quote(text)))
}

// Click clicks an element, once it is visible and enabled.
func (p *Page) Click(selector string) {
	p.t.Helper()
	p.Wait(fmt.Sprintf("%s.checkVisibility() && !%[1]s.disabled && (%[1]s.click(), true)", element(selector)))
}

// Fill gives a field a value, once it is visible.
func (p *Page) Fill(selector, value string) {
	p.t.Helper()
	p.Wait(element(selector) + ".checkVisibility()")
	p.Eval(fmt.Sprintf(`%s.value = %s; ["input", "change"].forEach(name => %[1]s.dispatchEvent(new Event(name, {bubbles: true})))`, element(selector), quote(value)))
}

// Screenshot saves the window as name.png in the folder $LARDER_SCREENSHOTS, if that is set.
func (p *Page) Screenshot(name string) {
	p.t.Helper()
	if dir := os.Getenv("LARDER_SCREENSHOTS"); dir != "" {
		var shot struct{ Data []byte }
		p.call("Page.captureScreenshot", nil, &shot)
		check(p.t, os.WriteFile(filepath.Join(dir, name+".png"), shot.Data, 0o644))
	}
}
