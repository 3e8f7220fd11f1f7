package common

import (
	"regexp"

	"k8s.io/apimachinery/pkg/api/resource"
)

// saneQuantity rules out long numbers and exponents, on which comparing two quantities takes minutes.
var saneQuantity = regexp.MustCompile(`^\+?[0-9.]{1,24}([a-zA-Z]{0,2}|[eE][-+]?[0-9]{1,2})$`)

// ParseQuantity reads an amount of CPU or bytes. ok is false for one that is negative or absurdly long.
func ParseQuantity(text string) (quantity resource.Quantity, ok bool) {
	if !saneQuantity.MatchString(text) {
		return resource.Quantity{}, false
	}
	quantity, err := resource.ParseQuantity(text)
	return quantity, err == nil
}
