"""int8 group norm, and the conversions to and from its blocked layout, NCDHW32."""
