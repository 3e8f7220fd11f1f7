package spec

import (
	"os"
	"slices"
	"strconv"
	"strings"
)

// Variable is one CI/CD variable.
type Variable struct {
	Key    string `json:"key"`
	Value  string `json:"value"`
	Public bool   `json:"public,omitempty"` // may stand in a pod spec
	File   bool   `json:"file,omitempty"`   // Value is a file's content, and the variable gives its path
	Masked bool   `json:"masked,omitempty"`
	Raw    bool   `json:"raw,omitempty"` // Value is never expanded
}

// Variables is an ordered list in which the last entry for a key wins.
type Variables []Variable

// ParseEnvironment reads KEY=value entries as public variables, and drops entries with no "=".
func ParseEnvironment(entries []string) Variables {
	var list Variables
	for _, entry := range entries {
		if key, value, ok := strings.Cut(entry, "="); ok {
			list = append(list, Variable{Key: key, Value: value, Public: true})
		}
	}
	return list
}

// Lookup returns the entry that wins for key.
func (v Variables) Lookup(key string) (Variable, bool) {
	for _, variable := range slices.Backward(v) {
		if variable.Key == key {
			return variable, true
		}
	}
	return Variable{}, false
}

// Get returns key's value, which for a file variable is the file's content.
func (v Variables) Get(key string) string {
	variable, _ := v.Lookup(key)
	return variable.Value
}

// Bool returns key's value as a boolean, or fallback if it is not one.
func (v Variables) Bool(key string, fallback bool) bool {
	value, err := strconv.ParseBool(v.Get(key))
	if err != nil {
		return fallback
	}
	return value
}

// Expand replaces $NAME and ${NAME} in text with values from v, in one pass. "$$" gives "$".
func (v Variables) Expand(text string) string {
	return expand(text, v.Get)
}

// Distinct returns the winning entry of each key, in the order of those entries.
func (v Variables) Distinct() Variables {
	last := make(map[string]int, len(v))
	for i, variable := range v {
		last[variable.Key] = i
	}
	list := make(Variables, 0, len(last))
	for i, variable := range v {
		if last[variable.Key] == i {
			list = append(list, variable)
		}
	}
	return list
}

func expand(text string, value func(key string) string) string {
	return os.Expand(text, func(key string) string {
		switch {
		case key == "$":
			return "$"
		case len(key) == 1 && strings.Contains("*#@!?-0123456789", key):
			return ""
		}
		return value(key)
	})
}
