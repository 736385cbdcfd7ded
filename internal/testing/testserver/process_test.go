package testserver

import (
	"errors"
	"fmt"
	"io"
	"net"
	"os"
	"os/exec"
	"testing"
)

func TestServersDieWithAKilledParent(t *testing.T) {
	t.Parallel()
	if os.Getenv("TESTSERVER_PARENT") != "" {
		r, s := StartRedis(t, RedisOptions{}), StartSQL(t, Postgres, SQLOptions{})
		r.Pause()
		fmt.Println(r.Addr, s.Addr, s.dir)
		_, err := io.Copy(io.Discard, os.Stdin)
		t.Fatal("not killed", err)
	}
	cmd := exec.Command(os.Args[0], "-test.run=^"+t.Name()+"$")
	cmd.Env = append(os.Environ(), "TESTSERVER_PARENT=1")
	_, err := cmd.StdinPipe()
	check(t, err)
	out, err := cmd.StdoutPipe()
	check(t, err)
	parent := Spawn(t, cmd)
	var redisAddr, sqlAddr, dir string
	_, err = fmt.Fscanln(out, &redisAddr, &sqlAddr, &dir)
	check(t, err)
	_, err = os.Stat(dir)
	check(t, err)

	parent.Kill()
	await(t, "the servers and their files to go", func() error {
		for _, addr := range []string{redisAddr, sqlAddr} {
			if conn, err := net.Dial("tcp", addr); err == nil {
				conn.Close()
				return errors.New(addr + " is still listening")
			}
		}
		if _, err := os.Stat(dir); err == nil {
			return errors.New(dir + " is still there")
		}
		return nil
	})
}

func TestReservedAddressesDiffer(t *testing.T) {
	t.Parallel()
	seen := map[string]bool{}
	for range 400 { // without the reservation, two would almost surely be the same
		addr := FreeAddr(t)
		if seen[addr] {
			t.Fatalf("%s was handed out twice", addr)
		}
		seen[addr] = true
	}
}
