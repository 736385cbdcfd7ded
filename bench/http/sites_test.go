//go:build linux

package main

import (
	"bufio"
	"cmp"
	"crypto/rand"
	"errors"
	"flag"
	"fmt"
	"io"
	"net"
	"net/http"
	"os"
	"regexp"
	"syscall"
	"testing"
	"time"

	"github.com/larder-go/larder/internal/testing/assert"
	"github.com/larder-go/larder/internal/testing/testserver"
)

var measureSites = flag.Bool("sites", false, "measure the proxy under real sites' traffic; needs nginx and 11,000 file descriptors")

func TestMain(m *testing.M) {
	if !serveAsChild() {
		testserver.Main(m)
	}
}

// startSite returns the address and process id of a proxy that caches, and its origin.
func startSite(t *testing.T, pageBytes int) (address string, pid int, o *origin) {
	if !*measureSites {
		t.Skip("needs -sites")
	}
	address, o = testserver.FreeAddr(t), startOrigin(t, load{size: pageBytes})
	pid = startChild(t, "proxy", address, "http://"+o.address, startRedis(t))
	waitUntilCaching(t, address)
	return address, pid, o
}

func waitUntilCaching(t *testing.T, address string) {
	assert.WaitUntil(t, "the proxy caches", func() bool {
		header, err := getPage("http://"+address+"/0", nil)
		return err == nil && header.Get("Cache-Status") == "Larder; hit"
	})
}

func getPage(url string, header http.Header) (http.Header, error) {
	r := assert.Must(http.NewRequest(http.MethodGet, url, nil))
	r.Header, r.Close = header, true
	res, err := http.DefaultClient.Do(r)
	if err != nil {
		return nil, err
	}
	defer res.Body.Close()
	_, err = io.Copy(io.Discard, res.Body)
	return res.Header, err
}

// slowDialer advertises a small window and segment, so that the kernel's buffers do not absorb a large page.
var slowDialer = net.Dialer{Control: func(_, _ string, c syscall.RawConn) (err error) {
	return cmp.Or(c.Control(func(fd uintptr) {
		err = errors.Join(syscall.SetsockoptInt(int(fd), syscall.SOL_SOCKET, syscall.SO_RCVBUF, 4096),
			syscall.SetsockoptInt(int(fd), syscall.IPPROTO_TCP, syscall.TCP_MAXSEG, 1460))
	}), err)
}}

// openRequests sends count requests for pageCount pages, each on a connection that reads only the status line and stays open.
func openRequests(t *testing.T, address, method string, count, pageCount int) {
	var conns []net.Conn
	t.Cleanup(func() {
		for _, c := range conns {
			_ = c.Close()
		}
	})
	for i := range count {
		c := assert.Must(slowDialer.Dial("tcp", address))
		conns = append(conns, c)
		assert.NoError(t, c.SetDeadline(time.Now().Add(20*time.Second)))
		assert.Must(fmt.Fprintf(c, "%s /%d HTTP/1.1\r\nHost: %s\r\n\r\n", method, i%pageCount, address))
		assert.Equal(t, assert.Must(bufio.NewReaderSize(c, 16).ReadString('\n')), "HTTP/1.1 200 OK\r\n")
	}
}

// frontLocation is what guides to nginx as a reverse proxy commonly give.
const frontLocation = `proxy_http_version 1.1; proxy_set_header Upgrade $http_upgrade; proxy_set_header Connection "upgrade";
	proxy_set_header Host $host; proxy_set_header X-Real-IP $remote_addr; proxy_set_header X-Request-Id $request_id;
	proxy_set_header X-Forwarded-For $proxy_add_x_forwarded_for; proxy_set_header X-Forwarded-Proto $scheme;`

func TestMarketingTrafficBehindNginx(t *testing.T) {
	address, _, o := startSite(t, 8<<10)
	front := startNginxWith(t, address, frontLocation)
	waitUntilCaching(t, front)
	// No render shows whether a page uses a parameter that its request lacked, so each name costs one.
	for _, clickNames := range [][]string{{"gclid"}, {"gclid", "fbclid"}, {"gclid", "fbclid", "msclkid"}} {
		before := o.requests.Load()
		for i := range 1000 {
			url := fmt.Sprintf("http://%s/landing%d?utm_source=source%d&%s=%s", front, len(clickNames), i%5, clickNames[i%len(clickNames)], rand.Text())
			assert.Must(getPage(url, http.Header{
				"Cookie":  {fmt.Sprintf("_ga=GA1.2.%09d.1700000000; _fbp=fb.1.%s", i, rand.Text())},
				"Referer": {fmt.Sprintf("https://blog%d.test/", i)},
			}))
		}
		renderCount := int(o.requests.Load() - before)
		t.Logf("%d renders for 1,000 visitors with %v", renderCount, clickNames)
		assert.Equal(t, renderCount, max(2, len(clickNames)))
	}
}

func TestNewClientAfterIdleConnections(t *testing.T) {
	address, _, _ := startSite(t, 1<<10)
	openRequests(t, address, http.MethodHead, 10_000, 1)
	began := time.Now()
	openRequests(t, address, http.MethodGet, 1, 1)
	t.Logf("answered after %v", time.Since(began))
}

func TestMemoryUnderSlowReaders(t *testing.T) {
	for _, pageCount := range []int{1, 600} {
		t.Run(fmt.Sprint(pageCount, " pages"), func(t *testing.T) {
			address, pid, _ := startSite(t, 1_900_000)
			openRequests(t, address, http.MethodGet, 600, pageCount)
			status := assert.Must(os.ReadFile(fmt.Sprintf("/proc/%d/status", pid)))
			t.Logf("peak resident memory: %s", regexp.MustCompile(`VmHWM:\s*(.*)`).FindSubmatch(status)[1])
		})
	}
}
