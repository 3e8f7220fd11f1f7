package config

import (
	"errors"
	"fmt"
	"net"
	"net/netip"
	"reflect"
	"regexp"
	"slices"
	"strings"

	"github.com/bmatcuk/doublestar/v4"
	"github.com/distribution/reference"
	"github.com/sirupsen/logrus"
	"k8s.io/apimachinery/pkg/util/validation"

	"github.com/gitlabrunner/gitlab-runner/common"
	"github.com/gitlabrunner/gitlab-runner/internal/period"
)

// textChecks are the `check` tags of strings. Outside a list, the empty string means unset and passes.
var textChecks = map[string]func(string) error{
	"quantity":  checkQuantity,
	"regexp":    func(text string) error { _, err := regexp.Compile(text); return err },
	"period":    func(text string) error { _, err := period.Parse([]string{text}, ""); return err },
	"timezone":  func(text string) error { _, err := period.Parse(nil, text); return err },
	"glob":      checkGlob,
	"image":     checkImage,
	"ip":        checkIP,
	"address":   checkAddress,
	"namespace": checkNamespace,
	"log-level": checkLogLevel,
}

// entryChecks are the `check` tags of free-form tables.
var entryChecks = map[string]func(key, value string) error{
	"labels":        checkLabel,
	"label-keys":    func(key, _ string) error { return checkName("label", key) },
	"annotations":   func(key, _ string) error { return checkName("annotation", strings.ToLower(key)) },
	"tolerations":   checkToleration,
	"runner-labels": checkRunnerLabel,
}

// checkValue applies a setting's tags to one value, and returns the value in its usual spelling.
func checkValue(s *setting, value any) (any, error) {
	text, ok := value.(string)
	switch check := textChecks[s.tag("check")]; {
	case !ok:
		return value, checkSign(s.tag("check"), reflect.ValueOf(value))
	case text == "" && !s.isList():
		return text, nil
	case s.tag("oneof") != "":
		return oneOf(text, strings.Fields(s.tag("oneof")))
	case check != nil:
		return text, check(text)
	}
	return text, nil
}

func checkEntry(s *setting, key string, value any) error {
	if check := entryChecks[s.tag("check")]; check != nil {
		return check(key, fmt.Sprint(value))
	}
	return nil
}

func checkSign(rule string, value reflect.Value) error {
	negative := (value.CanInt() && value.Int() < 0) || (value.CanFloat() && value.Float() < 0)
	switch {
	case rule == "positive" && (negative || value.IsZero()):
		return fmt.Errorf("is %v, but must be above 0", value)
	case rule != "any" && negative:
		return fmt.Errorf("is %v, but may not be negative", value)
	}
	return nil
}

// oneOf also takes Kubernetes' spelling of a choice, such as IfNotPresent.
func oneOf(text string, choices []string) (string, error) {
	for _, choice := range choices {
		if fold(choice) == fold(text) {
			return choice, nil
		}
	}
	return "", fmt.Errorf("%q is not one of %s", text, strings.Join(choices, ", "))
}

func checkQuantity(text string) error {
	if _, ok := common.ParseQuantity(text); !ok {
		return fmt.Errorf(`%q is not a quantity; try "2" or "500m" for CPU, "512Mi" or "2Gi" for bytes`, text)
	}
	return nil
}

func checkGlob(text string) error {
	if !doublestar.ValidatePattern(text) {
		return fmt.Errorf("%q is not a valid pattern; look for an unclosed [ or {", text)
	}
	return nil
}

func checkImage(text string) error {
	_, err := reference.ParseNormalizedNamed(text)
	switch {
	case err == nil:
		return nil
	case strings.Contains(text, "$"):
		return fmt.Errorf("%q is not an image's name, and variables are not expanded here; write a fixed name", text)
	}
	return fmt.Errorf(`%q is not an image's name such as "golang:1.26": %w`, text, err)
}

func checkIP(text string) error {
	if _, err := netip.ParseAddr(text); err != nil {
		return fmt.Errorf("%q is not an IP address", text)
	}
	return nil
}

func checkAddress(text string) error {
	if !strings.Contains(text, ":") || strings.HasSuffix(text, "]") {
		return nil
	}
	_, port, err := net.SplitHostPort(text)
	if err == nil {
		_, err = netip.ParseAddrPort("0.0.0.0:0" + port)
	}
	if err != nil {
		return fmt.Errorf(`%q is not an address such as ":9252" or "127.0.0.1:9252"`, text)
	}
	return nil
}

func checkNamespace(text string) error {
	if len(validation.IsDNS1123Label(text)) > 0 {
		return fmt.Errorf("%q is not a namespace's name: at most 63 lower-case letters, digits and inner dashes", text)
	}
	return nil
}

func checkLogLevel(text string) error {
	if _, err := logrus.ParseLevel(text); err != nil {
		return fmt.Errorf("%q is not one of debug, info, warn, error, fatal, panic", text)
	}
	return nil
}

const nameRule = "at most 63 letters, digits, '-', '_' and '.', with a letter or digit at each end"

func checkName(kind, key string) error {
	if len(validation.IsQualifiedName(key)) > 0 {
		return fmt.Errorf("is not a valid %s key: an optional domain and '/', then %s", kind, nameRule)
	}
	return nil
}

func checkLabel(key, value string) error {
	switch err := checkName("label", key); {
	case err != nil || len(validation.IsValidLabelValue(value)) == 0:
		return err
	case strings.Contains(value, "$"):
		return fmt.Errorf("%q is not a valid label value, and job variables are not expanded here; write a fixed value", value)
	}
	return fmt.Errorf("%q is not a valid label value: %s", value, nameRule)
}

func checkToleration(taint, effect string) error {
	if !slices.Contains([]string{"", "NoSchedule", "PreferNoSchedule", "NoExecute"}, effect) {
		return fmt.Errorf(`%q is not an effect; write "key=value" = "NoSchedule", "PreferNoSchedule", "NoExecute" or ""`, effect)
	}
	if taint == "" {
		return nil
	}
	key, value, _ := strings.Cut(taint, "=")
	return checkLabel(key, value)
}

var (
	runnerLabelKey   = regexp.MustCompile(`^\w[\w.-]{2,}$`)
	runnerLabelValue = regexp.MustCompile(`^[\w.-]+$`)
)

func checkRunnerLabel(key, value string) error {
	switch {
	case len(key) > 65 || !runnerLabelKey.MatchString(key):
		return errors.New("is not a valid key: 3 to 65 letters, digits, '-', '_' and '.', the first no '-' or '.'")
	case len(value) > 256 || !runnerLabelValue.MatchString(value):
		return fmt.Errorf("%q is not a valid value: 1 to 256 letters, digits, '-', '_' and '.'", value)
	}
	return nil
}
