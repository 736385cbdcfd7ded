package cli

import (
	"errors"
	"fmt"
	"net"
	"os"
	"strings"

	"github.com/spf13/cobra"

	"github.com/larder-go/larder"
	"github.com/larder-go/larder/dashboard"
	"github.com/larder-go/larder/internal/http/proxy"
)

func newDashboard() *cobra.Command {
	var (
		f       fleetFlags
		address string
		o       dashboard.Options
	)
	cmd := &cobra.Command{
		Use:   "dashboard --redis URL [--listen ADDR]",
		Short: "Serve a live view of every node and cache",
		Long: "Serve the dashboard of a fleet, until interrupted. Anywhere but on loopback, and behind a proxy, it needs a\n" +
			"password in LARDER_DASHBOARD_PASSWORD.",
		Example: "  larder dashboard --redis redis://cache.internal",
		Args:    cobra.NoArgs,
	}
	f.add(cmd)
	f.addDataRedis(cmd)
	cmd.Flags().StringVar(&address, "listen", "127.0.0.1:8070", "port, or host and port; on loopback unless a host is given")
	cmd.Flags().BoolVar(&o.ReadOnly, "read-only", false, "forbid invalidation")
	cmd.RunE = func(cmd *cobra.Command, _ []string) error {
		o.Password = strings.TrimSpace(os.Getenv("LARDER_DASHBOARD_PASSWORD")) // a flag would show in the process list
		listener, err := listenForOperators("--listen", address)
		if err != nil {
			return err
		}
		defer listener.Close()
		if o.Localhost = o.Password == ""; o.Localhost && !listener.Addr().(*net.TCPAddr).IP.IsLoopback() {
			return usageError{errors.New("--listen is not on loopback, so set LARDER_DASHBOARD_PASSWORD")}
		}
		return f.joinWithQueues(cmd, func(client, queueClient *larder.Client) error {
			o.Queues = queueClient
			handler, err := dashboard.New(client, o)
			if err != nil {
				return usageError{fmt.Errorf("LARDER_DASHBOARD_PASSWORD: %w", err)}
			}
			fmt.Fprintf(cmd.OutOrStdout(), "The dashboard of %s is at http://%s/. Ctrl-C stops it.\n", client.Namespace(), listener.Addr())
			return serve(cmd.Context(), listener, handler, client.Logger())
		})
	}
	return cmd
}

// listenForOperators listens where a flag says: on loopback, unless it names a host.
func listenForOperators(flag, text string) (net.Listener, error) {
	address, err := proxy.AdminAddress(text)
	if err != nil {
		return nil, usageError{fmt.Errorf("%s: %w", flag, err)}
	}
	listener, err := net.Listen("tcp", address)
	if err != nil {
		return nil, fmt.Errorf("%s: %w", flag, err)
	}
	return listener, nil
}
