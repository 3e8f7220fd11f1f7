package config

import (
	"encoding/json"
	"errors"
	"fmt"
	"maps"
	"os"
	"reflect"
	"strconv"
	"strings"

	"github.com/spf13/pflag"
)

// RunnerFlags are the flags and variables of all the settings in a runner's entry.
type RunnerFlags struct {
	flags []*settingFlag
}

var shorthands = map[string]string{"url": "u", "token": "t"}

// BindRunnerFlags adds a flag for each setting of a runner. In the names of the set's flags, "-" and "_"
// become the same, since upstream mixes them without a rule.
func BindRunnerFlags(set *pflag.FlagSet) *RunnerFlags {
	set.SetNormalizeFunc(func(_ *pflag.FlagSet, name string) pflag.NormalizedName {
		if name == "description" {
			return "name"
		}
		return pflag.NormalizedName(strings.ReplaceAll(name, "_", "-"))
	})

	bound := &RunnerFlags{}
	for _, s := range runnerSchema().descendants() {
		name, ok := s.flagName()
		if !ok || (s.isTable() && !s.isList()) {
			continue
		}
		usage := s.help()
		if env := s.envName(); env != "" {
			usage += " [$" + env + "]"
		}
		value := &settingFlag{setting: s}
		flag := set.VarPF(value, name, shorthands[name], usage)
		_, flag.Hidden = unsupportedKey(s.path)
		if s.field.Type.Kind() == reflect.Bool {
			flag.NoOptDefVal = "true"
		}
		bound.flags = append(bound.flags, value)
	}
	return bound
}

// Entry returns what the flags and the environment say. A flag beats its variable or, for a list or
// a table, adds to it. An empty variable is an unset one.
func (f *RunnerFlags) Entry() (*Entry, error) {
	entry := &Entry{values: table{}}
	var faults []error
	for _, flag := range f.flags {
		fromEnv := settingFlag{setting: flag.setting}
		env := flag.setting.envName()
		if err := fromEnv.Set(os.Getenv(env)); err != nil && flag.value == nil {
			faults = append(faults, fmt.Errorf("$%s: %w", env, err))
		}
		if flag.given {
			fromEnv.value = overlay(fromEnv.value, flag.value)
		}
		if fromEnv.value != nil {
			tableOf(entry.values, flag.setting.parent)[flag.setting.key] = fromEnv.value
		}
	}
	return entry, errors.Join(faults...)
}

// Runner returns the runner that the flags and the environment describe, and warnings about it.
// One that cannot be served is an error.
func (f *RunnerFlags) Runner() (Checked, []Problem, error) {
	entry, err := f.Entry()
	if err != nil {
		return Checked{}, nil, err
	}
	checked, warnings, err := entry.Runner()
	if err != nil {
		return Checked{}, nil, err
	}
	if _, reason := WhySkipped(checked.Runner); reason != "" {
		return Checked{}, nil, errors.New(reason)
	}
	return checked, warnings, nil
}

// overlay adds to a list or a table, and replaces any other value.
func overlay(below, above any) any {
	switch base := below.(type) {
	case []any:
		items, _ := above.([]any)
		return append(base, items...)
	case table:
		entries, _ := above.(table)
		maps.Copy(base, entries)
		return base
	}
	return above
}

// tableOf returns the values of a table within a runner's entry, and makes the tables on the way.
func tableOf(entry table, s *setting) table {
	if s == runnerSchema() {
		return entry
	}
	parent := tableOf(entry, s.parent)
	values, ok := parent[s.key].(table)
	if !ok {
		values = table{}
		parent[s.key] = values
	}
	return values
}

// A settingFlag is the pflag.Value of one setting. Its value is nil until it is given one.
type settingFlag struct {
	setting *setting
	value   any
	given   bool
}

func (f *settingFlag) String() string { return "" }

func (f *settingFlag) Type() string {
	switch s := f.setting; {
	case s.isTable():
		return "json"
	case s.isMap():
		return "key:value"
	case s.field.Type.Kind() == reflect.Bool:
		return "bool"
	case s.elem().Kind() == reflect.Bool:
		return "true|false"
	}
	return typeName(f.setting.elem())
}

func (f *settingFlag) Set(text string) (err error) {
	f.given = true
	switch s := f.setting; {
	case text == "" && (s.isList() || s.isMap()):
	case text == "":
		f.value = nil
	case s.isTable():
		err = f.addTables(text)
	case s.isMap():
		err = f.addEntry(text)
	case s.isList() && s.tag("oneof") != "":
		err = f.addItems(strings.Split(text, ",")...)
	case s.isList():
		err = f.addItems(text)
	default:
		f.value, err = f.parse(text)
	}
	return err
}

// parse keeps a wrong value that would not refuse the entry. Entry.Runner reports it, and register saves it.
func (f *settingFlag) parse(text string) (any, error) {
	s := f.setting
	if s.tag("oneof") != "" {
		text = strings.TrimSpace(text)
	}
	tolerated := severityOf(s.path, wrongValue) < EntryRefused
	value, err := convert(text, "", s.elem())
	if err != nil {
		// Upstream's integers have 64 bits.
		large, notInteger := strconv.ParseInt(text, 10, 64)
		if tolerated && notInteger == nil && s.elem().Kind() == reflect.Int {
			return large, nil
		}
		return nil, err
	}
	usual, err := checkValue(s, value)
	if err != nil && tolerated {
		return value, nil
	}
	return usual, err
}

func (f *settingFlag) addItems(texts ...string) error {
	for _, text := range texts {
		item, err := f.parse(text)
		if err != nil {
			return err
		}
		f.value = overlay(f.value, []any{item})
	}
	return nil
}

func (f *settingFlag) addEntry(pair string) error {
	key, text, hasValue := strings.Cut(pair, ":")
	if !hasValue && f.setting.elem().Kind() == reflect.Bool {
		text = "true"
	}
	value, err := convert(text, "", f.setting.elem())
	if err == nil {
		err = checkEntry(f.setting, key, value)
	}
	if err != nil && !hasValue {
		return errors.New("write key:value, with a colon")
	}
	if err != nil {
		return fmt.Errorf("%q: %w", key, err)
	}
	f.value = overlay(f.value, table{key: value})
	return nil
}

func (f *settingFlag) addTables(text string) error {
	var added []table
	if err := json.Unmarshal([]byte(text), &added); err != nil {
		return fmt.Errorf("is not a JSON list of objects: %w", err)
	}
	f.value = append(tables(f.value), added...)
	return nil
}
