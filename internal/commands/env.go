package commands

import (
	"errors"
	"fmt"
	"os"

	"github.com/spf13/pflag"
)

const envAnnotation = "env"

// bindEnv makes a variable stand in for a flag that is not given. An empty variable is an unset one.
func bindEnv(flags *pflag.FlagSet, name, variable string) {
	flag := flags.Lookup(name)
	flag.Usage += " [$" + variable + "]"
	if flag.Annotations == nil {
		flag.Annotations = map[string][]string{}
	}
	flag.Annotations[envAnnotation] = append(flag.Annotations[envAnnotation], variable)
}

func applyEnv(flags *pflag.FlagSet) error {
	var faults []error
	flags.VisitAll(func(flag *pflag.Flag) {
		for _, variable := range flag.Annotations[envAnnotation] {
			if value := os.Getenv(variable); value != "" && !flag.Changed {
				if err := flags.Set(flag.Name, value); err != nil {
					faults = append(faults, fmt.Errorf("$%s: %w", variable, err))
				}
			}
		}
	})
	return errors.Join(faults...)
}
