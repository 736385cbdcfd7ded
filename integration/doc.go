// Package integration is a module of its own for the tests that use Larder inside third-party
// routers and drivers, so that the product module does not depend on them.
package integration
