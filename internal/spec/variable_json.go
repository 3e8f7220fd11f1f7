package spec

import (
	"encoding/json"
	"unicode/utf8"
)

// plainVariable is Variable without its methods.
type plainVariable Variable

// storedVariable is the JSON form of a Variable. A secret may be any bytes, and encoding/json would replace
// those that are not UTF-8, so a manager that takes the job over would get another value.
type storedVariable struct {
	plainVariable

	Bytes []byte `json:"value_base64,omitempty"`
}

// MarshalJSON implements json.Marshaler.
func (v Variable) MarshalJSON() ([]byte, error) {
	stored := storedVariable{plainVariable: plainVariable(v)}
	if !utf8.ValidString(v.Value) {
		stored.Value, stored.Bytes = "", []byte(v.Value)
	}
	return json.Marshal(stored)
}

// UnmarshalJSON implements json.Unmarshaler.
func (v *Variable) UnmarshalJSON(data []byte) error {
	var stored storedVariable
	err := json.Unmarshal(data, &stored)
	*v = Variable(stored.plainVariable)
	if stored.Bytes != nil {
		v.Value = string(stored.Bytes)
	}
	return err
}
