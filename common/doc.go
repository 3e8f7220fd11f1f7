// Package common declares the settings of config.toml and their defaults.
//
// A field is the only declaration of its setting. Package internal/config derives the reader, the
// flags, the environment variables and the settings reference from these tags:
//
//	toml   the key
//	help   the setting's line in --help and in the reference
//	check  the rule that a value must pass at load, such as "quantity"; a number without one may not be negative
//	oneof  the values that are allowed, separated by spaces
//	flag   the flag's name, where it is not the key; "-" for none; on a table, the prefix of its flags
//	env    the variable's name, where it is not the flag's name in upper case; "-" for none
//
// A setting whose default is not its zero value has a method named Get<Field>, which is the only
// place where that default is written. Values are checked at load, so these methods cannot fail.
// A loaded configuration is shared between goroutines and is never changed.
package common
