package simulation

import (
	"fmt"
	"maps"
	"strconv"
	"strings"

	lua "github.com/yuin/gopher-lua"

	"github.com/larder-go/larder/internal/coherence/protocol"
)

// ControlKey is the key that the script is given.
const ControlKey = "{simulation}:control"

// Script is the real script with limits that a short run reaches.
var Script = func() string {
	script := protocol.Script
	for _, limit := range [][2]string{{"= 8388608, 120000, 131072", "= 900, 120000, 600"}, {"= 1024, 16384, 3600000", "= 80, 4, 3600000"}} {
		if !strings.Contains(script, limit[0]) {
			panic("log.lua no longer has the limits " + limit[0])
		}
		script = strings.Replace(script, limit[0], limit[1], 1)
	}
	return script
}()

// An Interpreter runs Script against a hash in memory. It is not safe for concurrent use.
type Interpreter struct {
	state   *lua.LState
	script  *lua.LFunction
	hash    map[string]string
	publish func(message string)
}

// NewInterpreter compiles the script.
func NewInterpreter() *Interpreter {
	i := &Interpreter{state: lua.NewState()}
	call := i.state.NewFunction(i.runCommand)
	redis, keys := i.state.NewTable(), i.state.NewTable()
	redis.RawSetString("call", call)
	redis.RawSetString("pcall", call)
	keys.Append(lua.LString(ControlKey))
	i.state.SetGlobal("redis", redis)
	i.state.SetGlobal("KEYS", keys)
	var err error
	if i.script, err = i.state.LoadString(Script); err != nil {
		panic(err)
	}
	return i
}

// Run runs the script on hash, and returns its reply.
func (i *Interpreter) Run(hash map[string]string, args []string, publish func(string)) ([]string, error) {
	i.hash, i.publish = hash, publish
	argv := i.state.CreateTable(len(args), 0)
	for _, arg := range args {
		argv.Append(lua.LString(arg))
	}
	i.state.SetGlobal("ARGV", argv)
	if err := i.state.CallByParam(lua.P{Fn: i.script, NRet: 1, Protect: true}); err != nil {
		return nil, err
	}
	table := i.state.CheckTable(-1)
	i.state.Pop(1)
	reply := make([]string, table.Len())
	for index := range reply {
		reply[index] = lua.LVAsString(table.RawGetInt(index + 1))
	}
	return reply, nil
}

func (i *Interpreter) getField(field string) lua.LValue {
	if value, ok := i.hash[field]; ok {
		return lua.LString(value)
	}
	return lua.LFalse
}

func (i *Interpreter) runCommand(state *lua.LState) int {
	sizeBefore, argCount := len(i.hash), state.GetTop()
	var result lua.LValue = lua.LNumber(0)
	switch name := state.CheckString(1); name {
	case "HGET":
		result = i.getField(state.CheckString(3))
	case "HMGET":
		values := state.CreateTable(argCount-2, 0)
		for index := 3; index <= argCount; index++ {
			values.Append(i.getField(state.CheckString(index)))
		}
		result = values
	case "HSET":
		for index := 3; index <= argCount; index += 2 {
			i.hash[state.CheckString(index)] = state.CheckString(index + 1)
		}
		result = lua.LNumber(len(i.hash) - sizeBefore)
	case "HDEL":
		for index := 3; index <= argCount; index++ {
			delete(i.hash, state.CheckString(index))
		}
		result = lua.LNumber(sizeBefore - len(i.hash))
	case "HINCRBY":
		value, _ := strconv.Atoi(i.hash[state.CheckString(3)])
		value += state.CheckInt(4)
		i.hash[state.CheckString(3)], result = strconv.Itoa(value), lua.LNumber(value)
	case "UNLINK":
		clear(i.hash)
	case "PUBLISH":
		i.publish(state.CheckString(3))
	default:
		state.RaiseError("the simulated Redis has no command %s", name)
	}
	state.Push(result)
	return 1
}

// A server is one Redis process. A restart or a promotion makes a new one.
type server struct {
	hash          map[string]string
	route         *route
	isDown        bool
	subscriptions []*subscription
	snapshots     []map[string]string // earlier states, as a replica or a file may have them
}

// A route is a connection to a server under one replication id.
type route struct {
	server *server
	id     string
}

func (r *route) ReplicationID() string { return r.id }

func (s *simulation) newServer(hash map[string]string) *server {
	srv := &server{hash: maps.Clone(hash)}
	s.changeReplicationID(srv)
	return srv
}

func (s *simulation) changeReplicationID(srv *server) {
	s.serverCount++
	srv.route = &route{srv, fmt.Sprint("primary", s.serverCount)}
}

// pickLaggingState returns the server's current state, an earlier one, or nothing.
func (s *simulation) pickLaggingState(srv *server) map[string]string {
	switch choice := s.random.IntN(4); {
	case choice == 0:
		return map[string]string{}
	case choice == 1 || len(srv.snapshots) == 0:
		return srv.hash
	}
	return srv.snapshots[s.random.IntN(len(srv.snapshots))]
}

func (s *simulation) stopServer(srv *server) {
	srv.isDown = true
	for _, sub := range srv.subscriptions {
		sub.end()
	}
	srv.subscriptions = nil
}
