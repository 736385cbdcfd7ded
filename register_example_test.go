package larder_test

import (
	"context"
	"fmt"
	"log"

	"github.com/larder-go/larder"
)

type Payment interface{ Describe() string }

type Card struct{ lastDigits string }

func (c Card) Describe() string { return "card ending in " + c.lastDigits }

func ExampleRegister() {
	ctx := context.Background()
	client, err := larder.Open(ctx, larder.Config{})
	if err != nil {
		log.Fatal(err)
	}
	defer client.Close()

	larder.Register[Card]() // Payment is an interface, and Card has an unexported field
	payments, err := larder.New(client, "payments", larder.Options[int, Payment]{
		Load: func(context.Context, int) (Payment, error) { return Card{lastDigits: "4242"}, nil },
	})
	if err != nil {
		log.Fatal(err)
	}
	for range 2 {
		payment, err := payments.Get(ctx, 1)
		if err != nil {
			log.Fatal(err)
		}
		fmt.Println(payment.Describe())
	}
	fmt.Println(payments.Stats().Loads, "load")
	// Output:
	// card ending in 4242
	// card ending in 4242
	// 1 load
}
