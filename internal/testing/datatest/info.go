package datatest

import (
	"context"
	"fmt"

	"github.com/redis/go-redis/v9"

	"github.com/larder-go/larder"
)

// RewriteInfo passes each reply to "INFO section" on c.Redis() through rewrite, to imitate another server.
func RewriteInfo(c *larder.Client, section string, rewrite func(reply string) string) {
	c.Redis().AddHook(infoHook{section, rewrite})
}

type infoHook struct {
	section string
	rewrite func(string) string
}

func (infoHook) DialHook(next redis.DialHook) redis.DialHook { return next }

func (h infoHook) ProcessHook(next redis.ProcessHook) redis.ProcessHook {
	return func(ctx context.Context, cmd redis.Cmder) error {
		defer h.rewriteReplies(cmd)
		return next(ctx, cmd)
	}
}

func (h infoHook) ProcessPipelineHook(next redis.ProcessPipelineHook) redis.ProcessPipelineHook {
	return func(ctx context.Context, cmds []redis.Cmder) error {
		defer h.rewriteReplies(cmds...)
		return next(ctx, cmds)
	}
}

func (h infoHook) rewriteReplies(cmds ...redis.Cmder) {
	for _, cmd := range cmds {
		if cmd.Name() != "info" || fmt.Sprint(cmd.Args()[1:]...) != h.section {
			continue
		}
		switch cmd := cmd.(type) {
		case *redis.StringCmd:
			cmd.SetVal(h.rewrite(cmd.Val()))
		case *redis.Cmd:
			cmd.SetVal(h.rewrite(fmt.Sprint(cmd.Val())))
		}
	}
}
