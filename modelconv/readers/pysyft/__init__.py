"""The protobuf messages of PySyft 0.2. `kinds` tells them apart, and `messages` reads them."""
