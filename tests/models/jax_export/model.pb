
.
xPlaceholder*
dtype0*
shape:

yXlaCallModulex"Ñ