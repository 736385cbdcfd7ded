package browser

// DoubleClick sends the mouse events of a double click to the centre of an element. It calls between after the first click.
func (p *Page) DoubleClick(selector string, between func()) {
	p.t.Helper()
	for clickCount := 1; clickCount <= 2; clickCount++ {
		p.Wait(element(selector) + ".checkVisibility()")
		var reply struct {
			Result struct{ Value struct{ X, Y float64 } }
		}
		p.call("Runtime.evaluate", params{"returnByValue": true, "expression": `(target => {
			target.scrollIntoView({block: "center"});
			const box = target.getBoundingClientRect();
			return {x: box.x + box.width / 2, y: box.y + box.height / 2};
		})(` + element(selector) + ")"}, &reply)
		for _, kind := range []string{"mousePressed", "mouseReleased"} {
			centre := reply.Result.Value
			p.call("Input.dispatchMouseEvent", params{"type": kind, "x": centre.X, "y": centre.Y, "button": "left", "clickCount": clickCount}, nil)
		}
		if clickCount == 1 {
			between()
		}
	}
}

// WhileHidden runs action while another tab is in front of the page.
func (p *Page) WhileHidden(action func()) {
	p.t.Helper()
	var tab struct{ TargetID string }
	p.call("Target.createTarget", params{"url": "about:blank"}, &tab)
	p.Wait("document.hidden")
	action()
	p.call("Target.closeTarget", params{"targetId": tab.TargetID}, nil)
	p.call("Page.bringToFront", nil, nil)
	p.Wait("!document.hidden")
}
